# For the tools. libattune reads no text, and does not link ICU.
attune_component(attune_text
  SOURCES row_columns.cpp row_file.cpp row_text.cpp unicode.cpp
  USES attune_core
  HIDES attune_icu)
