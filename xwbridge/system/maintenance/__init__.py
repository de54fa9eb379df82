"""`system/maintenance`. A command tests what it is given, writes a plan, and restarts the daemon.

The plan is carried out by the process that follows, in which nothing else has the database open.
"""
