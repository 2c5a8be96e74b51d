"""From a template to a plan: select steps, lower them to loops, merge those, place the buffers, bind one table."""
