from xwbridge.cli import main

main(prog_name="xwbridge")
