"""What a forger who has our code and networks, but no key, can do; and what genuine calls get."""
