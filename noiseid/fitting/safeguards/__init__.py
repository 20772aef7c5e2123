"""What `ScalarBackend` puts around any backend's fit: checks, quantile maps, safe tails, ties and point masses."""
