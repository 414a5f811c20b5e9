from tilesim.cli.main import main

main()
