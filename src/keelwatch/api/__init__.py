"""What every REST route shares: filters, paging, links and errors."""
