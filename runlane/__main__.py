from runlane.cli import main

main(prog_name="runlane")
