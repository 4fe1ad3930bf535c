from shadowplan_workers.cli.main import main

main()
