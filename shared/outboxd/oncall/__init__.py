"""What on-call engineers can see and do. The command line, the admin API and the console all call this."""
