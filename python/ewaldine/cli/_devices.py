"""List the devices that Ewaldine can use."""

import argparse

import ewaldine


def register(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=run)


def run(_: argparse.Namespace) -> None:
    for device, name, memory in ewaldine.devices():
        print(f"{device:<8}{name}, {memory / 2**30:.0f} GiB")
