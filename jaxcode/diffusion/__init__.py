"""Choice and response time together: evidence diffuses on the clock of precision."""
