from fedfilter.cli import main

main()
