"""The subcommands of `bcare`. Each module has `add(commands)`, and imports little until it runs."""
