"""Reading forward functions into equations, and differentiating them."""
