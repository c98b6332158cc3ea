attune_test(db SOURCES durability_test.cpp integrity_test.cpp sharing_test.cpp winners_test.cpp USES attune_db attune_measure)
