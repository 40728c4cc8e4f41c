from ucrl2.cli import main

main()
