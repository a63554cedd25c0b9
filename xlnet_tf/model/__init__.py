"""The Keras layers.

Axes are named alike everywhere: B batch, L length, M memory, K keys (M + L), Q query rows, P targets,
R relative distances, D model width, N heads, H head width, V vocabulary.
"""
