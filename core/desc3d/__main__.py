from desc3d.cli import main

main()
