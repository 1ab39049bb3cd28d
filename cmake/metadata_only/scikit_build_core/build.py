"""Stands in for a source release's build backend while pip downloads the release.

pip asks the backend for the metadata, and the real one would need its own requirements installed
and would run code from an archive whose hash has not been checked yet.
"""

import shutil
from email import message_from_bytes
from pathlib import Path


def prepare_metadata_for_build_wheel(folder: str, config_settings: object = None) -> str:
    fields = message_from_bytes(Path("PKG-INFO").read_bytes())
    info = Path(folder, f"{fields['Name']}-{fields['Version']}.dist-info")
    info.mkdir()
    shutil.copy("PKG-INFO", info / "METADATA")
    return info.name
