from apc.cli import main

main()
