from dishstream_workers.cli import main

main(prog_name="dishstream")
