"""Self-contained HTML pages. A report describes a `page.Page` made of `blocks`, and one template draws them all."""
