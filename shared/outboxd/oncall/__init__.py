"""What on-call can see and do. The command line, the admin API and the console are three faces of this."""
