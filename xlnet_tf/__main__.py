from xlnet_tf.cli import main

main()
