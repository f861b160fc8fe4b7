from edge_teach.cli import main

main()
