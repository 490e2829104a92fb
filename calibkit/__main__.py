"""`python -m calibkit`."""

from calibkit.cli.main import main

main()
