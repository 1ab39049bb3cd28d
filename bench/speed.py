#!/usr/bin/env python3
"""Measure Plimsoll beside the hardware's limit and its peers, and print Markdown tables.

    bench/speed.py [--rows ROW,...] [--checkpoints FOLDER] [--save FILE] [flags of the engine]
    bench/speed.py --join FILE...

Each figure goes to standard error as it is measured, and a row that fails loses no other.
"""

import argparse
import os
import sys
import time
import traceback
from pathlib import Path

import speed_lab
import speed_rows
import speed_tables

ROOT = Path(__file__).resolve().parent.parent


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    rows = "\n".join(f"  {name:<14}{row.__doc__}" for name, row in speed_rows.ROWS.items())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"rows:\n{rows}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    build = Path(os.environ.get("PLIMSOLL_BUILD_DIR", ROOT / "build"))
    home = os.environ.get("PLIMSOLL_CHECKPOINTS") or ROOT / "build" / "checkpoints"
    add = parser.add_argument
    add("--rows", default="gpu", help="names from the list below, gpu (the default) or all")
    add("--checkpoints", type=Path, default=home, help="where random checkpoints are kept or made")
    add("--model", help="a folder or a hub id, in place of the Llamas")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="for all rows but the CPU's")
    add("--threads", type=int, help="CPU threads, for every engine")
    add("--compile", action="store_true", help="compile transformers' one stream; takes minutes")
    add("--shrink", type=int, default=1, metavar="N", help="divide every size, to try the script")
    add("--plimsoll", type=Path, default=build / "bin" / "plimsoll")
    add("--save", type=Path, metavar="FILE", help="append each figure to this file")
    add("--join", type=Path, nargs="+", metavar="FILE", help="print saved figures; the last wins")
    arguments, engine_flags = parser.parse_known_args()

    everything = list(speed_rows.ROWS)
    groups = {"all": everything, "gpu": [name for name in everything if name != "cpu"]}
    wanted = {name for word in arguments.rows.split(",") for name in groups.get(word, [word])}
    if unknown := wanted.difference(everything):
        parser.error(f"there is no row {min(unknown)}: choose from {', '.join(everything)}")
    arguments.rows = [name for name in everything if name in wanted]
    if arguments.shrink < 1:
        parser.error("--shrink must be 1 or more")
    if not arguments.join and not arguments.plimsoll.is_file():
        parser.error(f"{arguments.plimsoll} does not exist: run `make build`, or give --plimsoll")
    return arguments, engine_flags


def main() -> None:
    arguments, engine_flags = parse_arguments()
    if arguments.join:
        print(speed_tables.render(speed_tables.load(arguments.join), list(speed_rows.ROWS)))
        return

    lab = speed_lab.Lab(arguments, engine_flags)
    lines = []
    failed = []
    started = time.monotonic()
    for name in arguments.rows:
        try:
            for line in speed_rows.ROWS[name](lab):
                line.row = name
                lines.append(line)
                print(f"[{time.monotonic() - started:3.0f} s] {line}", file=sys.stderr, flush=True)
                if arguments.save:
                    line.append_to(arguments.save)
        except Exception as error:
            if not isinstance(error, RuntimeError):
                traceback.print_exc()
            print(f"error: the row {name} failed: {error}", file=sys.stderr, flush=True)
            failed.append(name)
            lab.close()
    lab.close()
    print(speed_tables.render(lines, list(speed_rows.ROWS)))
    if failed:
        sys.exit(f"error: these rows failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
