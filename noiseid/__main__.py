from noiseid.cli.main import main

main()
