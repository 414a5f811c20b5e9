from tilegemm.cli import main

main()
