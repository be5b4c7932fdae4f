from votive.cli import main

main()
