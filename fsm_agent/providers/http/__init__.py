"""Models behind HTTP: addresses, connections and the exchange itself."""
