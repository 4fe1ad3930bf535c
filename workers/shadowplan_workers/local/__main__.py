from shadowplan_workers.local.host import main

main()
