from pointflow.cli import main

main()
