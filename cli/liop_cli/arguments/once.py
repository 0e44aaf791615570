"""argparse would keep the last of `--without jan.txt --without feb.txt`, and say nothing."""

import argparse


class Once(argparse.Action):
    """For a flag that may seem to add up, and whose dropped value would be a check or rows."""

    _given: object = None

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        if self._given not in (None, values):
            raise argparse.ArgumentError(self, "takes one value, and was given two")
        self._given = values
        setattr(namespace, self.dest, values)
