"""Problems, kernel configurations, tile order and the stream-K partition: pure data and functions."""
