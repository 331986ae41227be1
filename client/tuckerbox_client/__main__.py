from tuckerbox_client.cli import main

main()
