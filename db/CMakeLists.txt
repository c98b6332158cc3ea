attune_component(attune_db
  SOURCES database.cpp schema.cpp sharing.cpp sqlite.cpp winners.cpp
  USES attune_text
  HIDES attune_sqlite)
