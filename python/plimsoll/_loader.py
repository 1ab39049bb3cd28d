"""Loads the compiled parts, and names the package to install when a system library is missing."""

import importlib
import re
from pathlib import Path
from types import ModuleType

from . import __path__ as package_folders

# The Debian and Ubuntu package of each library, by its name up to ".so". "{}" is its version.
_PACKAGES = {
    "libcurl": "libcurl{}",
    "libcrypto": "libssl{}",
    "libssl": "libssl{}",
    "libpcre2-8": "libpcre2-8-{}",
    "libpng16": "libpng16-{}",
    "libnghttp2": "libnghttp2-{}",
    "libz": "zlib{}g",
    "libfmt": "libfmt{}",
    "libutf8proc": "libutf8proc{}",
    "libstdc++": "libstdc++{}",
    "libgcc_s": "libgcc-s{}",
}
_MISSING_LIBRARY = re.compile(r"([\w+.-]+)\.so\.(\d+)[.\d]*: cannot open shared object file")
_MISSING_VERSION = re.compile(r"([\w+.-]+\.so[.\d]*): version [`'](\w[\w.]*)' not found")


def explain_load_failure(loader_message: str) -> str | None:
    """What to tell the user, if the dynamic loader's message is about a system library."""
    if missing := _MISSING_LIBRARY.search(loader_message):
        name, version = missing.groups()
        cause = f"Plimsoll needs the system library {name}.so.{version}, which is not installed"
        if name in _PACKAGES:
            package = _PACKAGES[name].format(version)
            return f"{cause}\n  on Debian or Ubuntu: sudo apt-get install {package}"
        return (
            f"{cause}\n  install the package that has it; "
            f"on Debian or Ubuntu, `apt-file search {name}.so.{version}` names it"
        )
    if too_old := _MISSING_VERSION.search(loader_message):
        library, version = too_old.groups()
        return (
            f"this build of Plimsoll needs {version}, and the {library} in use is older\n"
            "  update that library (a conda environment has its own copy), "
            "or install Plimsoll from source on this machine"
        )
    return None


def find_program() -> Path:
    # An editable install has two folders: the sources, and what was built. A build folder has
    # bin/ beside python/.
    folders = [Path(folder).absolute() for folder in package_folders]
    for folder in (
        *folders,
        *(folder.parent.parent for folder in folders if folder.parent.name == "python"),
    ):
        if (program := folder / "bin" / "plimsoll").is_file():
            return program
    raise FileNotFoundError(
        "this copy of the package has no program\n  run `pip install .` in the checkout"
    )


def load_native() -> ModuleType:
    """Import `plimsoll._native`.

    No annotation can name one module, so callers get its stub's types like this:

        if TYPE_CHECKING:
            from . import _native
        else:
            _native = load_native()
    """
    try:
        return importlib.import_module("plimsoll._native")
    except ModuleNotFoundError as error:
        if error.name != "plimsoll._native":
            raise
        raise ImportError(
            "Plimsoll's compiled module is not built for this Python\n"
            "  run `pip install .` in the checkout, with this Python"
        ) from None
    except ImportError as error:
        if explanation := explain_load_failure(str(error)):
            raise ImportError(explanation) from None
        raise
