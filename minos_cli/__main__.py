from minos_cli import main

main()
