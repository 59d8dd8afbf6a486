from trimtab.proxy.cli import main

main(prog_name="trimtab")
