attune_component(attune_search SOURCES history.cpp job.cpp search.cpp USES attune_runtime attune_text)
