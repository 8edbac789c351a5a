#include "examine/deaths/death_scene.h"

void copied_surroundings_free(struct copied_surroundings *copies)
{
    vec_each(copy, &copies->threads)
        vec_free(&copy->stack);
    vec_free(&copies->threads);
    area_list_free(&copies->distant_areas);
}

void death_scene_free(struct death_scene *scene)
{
    sighting_free(&scene->dying);
    sightings_free(&scene->others);
}
