"""What every process needs: logs, metrics, IDs and wake-ups."""
