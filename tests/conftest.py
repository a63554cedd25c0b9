import os
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

from xlnet_tf import XLNetError, cli

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
if "PYTEST_XDIST_WORKER" in os.environ:  # each worker has one core's share, and idle threads spin
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
if "XLNET_TF_TEST_GPU" not in os.environ:  # which tests/test_gpu.py sets for the processes that it starts
    # Optimising machine code is most of the time that a small model takes to compile, and it runs for a moment only.
    os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_backend_optimization_level=0"
    # All other tests run on the CPU, so that they mean the same on every machine.
    os.environ.setdefault("XLNET_TF_TEST_VISIBLE_GPUS", os.environ.get("CUDA_VISIBLE_DEVICES", "0"))
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
cli.start_tensorflow()

import tensorflow as tf  # noqa: E402
from tensorflow.python.util import tf_stack  # noqa: E402

from tests import support  # noqa: E402

tf.config.experimental.enable_tensor_float_32_execution(False)  # its products are too coarse for checks at 1e-4
# Each traced op keeps a copy of the Python stack, which is deep under pytest, for its error messages.
tf_stack.extract_stack = lambda stacklevel=1, stack=tf_stack.extract_stack(): stack  # noqa: B008

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def messages():
    """Each test sees the log as a command shows it, whatever level an earlier command left."""
    cli.console.show_messages()


@pytest.fixture(scope="session")
def shared():
    """The folder of public data sets and reference outputs, which is not part of the repository."""
    if not os.environ.get("XLNET_TF_TEST_DATA"):
        pytest.skip("XLNET_TF_TEST_DATA is not set")
    return support.Path(os.environ["XLNET_TF_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def english(shared):
    return shared / "data/xlnet_cased_L-12_H-768_A-12/spiece.model"


@pytest.fixture(scope="session")
def tokenizer():
    return support.Tokenizer(support.VOCABULARY)


@pytest.fixture
def command(capfd):
    """Runs a command in this process, and returns all that it printed."""

    def run(name, *switches, fails=False, **flags):
        capfd.readouterr()
        status = cli.run(support.arguments(name, *switches, **flags))
        output = "".join(capfd.readouterr())
        assert bool(status) == fails, output
        return output

    return run


@pytest.fixture(scope="session")
def gate_passes():
    """Tells whether a call that exports gets past the gate, without the seconds that writing an export takes."""

    def passes(call):
        with mock.patch("xlnet_tf.serving.deployment.last_version", side_effect=InterruptedError):
            try:
                call()
            except InterruptedError:
                return True
            except XLNetError as error:
                assert "was not published" in str(error)
                return False
        raise AssertionError("It did not export.")

    return passes
