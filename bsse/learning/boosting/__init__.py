"""BoostPro and its distributed rounds."""
