from schedopt.cli.main import main

main()
