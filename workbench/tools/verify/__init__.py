"""`verify`: tries a kernel on the sizes, values, types and layouts that its author did not."""
