from ekphra_services.cli import main

main()
