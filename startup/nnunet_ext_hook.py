"""The entry point of the start-up files. It is outside the package, whose import name another project also uses."""


def install() -> None:
    """Install the import hooks. If another module shadows `nnunet_ext`, do nothing: `doctor` reports that."""
    try:
        from nnunet_ext import discovery

        discovery.install()
    except Exception:  # Python would print the traceback at every interpreter start
        return
