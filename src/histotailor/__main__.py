from histotailor.cli import main

main()
