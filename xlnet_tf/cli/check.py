"""`xlnet-tf check`."""

import logging

from xlnet_tf import diagnostics, hardware
from xlnet_tf.cli.flags import Flags
from xlnet_tf.config import DeviceConfig, from_mapping
from xlnet_tf.errors import counted, require
from xlnet_tf.training.devices import connect


def run(flags: Flags) -> None:
    logging.getLogger("xlnet_tf").setLevel(logging.ERROR)  # the report says all that matters
    try:
        devices = connect(from_mapping(DeviceConfig, flags.values), alone=True)
    finally:  # the versions matter most where connecting fails
        for name, value in diagnostics.describe_machine().items():
            print(f"{name:<10}{value}")
    print(f"\nOn {devices.describe()}, where --precision=auto is {hardware.choose_precision('auto', devices.kind)}:")
    failures = 0
    for title, passed, detail, seconds in diagnostics.check(devices):
        print(f"  {'ok' if passed else 'FAILED':<8}{title:<28}{seconds:3.0f} s  {detail}", flush=True)
        failures += not passed
    require(not failures, f"{counted(failures, 'check')} failed. Please put all of this report in a bug report.")
    print("\nAll checks passed.")
