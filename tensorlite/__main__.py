from tensorlite.cli import main

main()
