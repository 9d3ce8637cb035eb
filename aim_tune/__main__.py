from aim_tune.cli.app import main

main()
