SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.archives (
    sweep_id text NOT NULL,
    benchmark text NOT NULL,
    content bytea NOT NULL
);
CREATE TABLE public.cells (
    id integer NOT NULL,
    sweep_id text NOT NULL,
    "position" integer NOT NULL,
    "values" json NOT NULL,
    widened boolean NOT NULL,
    before_finish integer,
    aside integer
);
CREATE SEQUENCE public.cells_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.cells_id_seq OWNED BY public.cells.id;
CREATE TABLE public.deletions (
    sweep_id text NOT NULL,
    mlflow_store text NOT NULL,
    mlflow_experiment_id text NOT NULL
);
CREATE TABLE public.headway_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.instance (
    id text NOT NULL,
    engine_seen_at timestamp without time zone,
    engine_view json,
    engines_started integer DEFAULT 0 NOT NULL,
    slices_started bigint DEFAULT '0'::bigint NOT NULL,
    slices_stored bigint DEFAULT '0'::bigint NOT NULL,
    worker_deaths bigint DEFAULT '0'::bigint NOT NULL,
    updates_trained bigint DEFAULT '0'::bigint NOT NULL
);
CREATE TABLE public.runs (
    id integer NOT NULL,
    sweep_id text NOT NULL,
    cell_id integer NOT NULL,
    training_id integer NOT NULL,
    seed bigint NOT NULL,
    state character varying(16) NOT NULL,
    length integer NOT NULL,
    target integer NOT NULL,
    updates integer NOT NULL,
    updates_trained bigint NOT NULL,
    update_cost double precision NOT NULL,
    metrics json NOT NULL,
    fresh boolean NOT NULL,
    paused boolean NOT NULL,
    best boolean NOT NULL,
    crashes integer NOT NULL,
    error text,
    mlflow_updates integer NOT NULL,
    mlflow_best boolean NOT NULL,
    unsent integer NOT NULL,
    sending boolean NOT NULL,
    mlflow_run_id text,
    mlflow_state text,
    mlflow_deleted boolean NOT NULL
);
CREATE SEQUENCE public.runs_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.runs_id_seq OWNED BY public.runs.id;
CREATE TABLE public.segments (
    training_id integer NOT NULL,
    last_update integer NOT NULL,
    points json NOT NULL
);
CREATE TABLE public.sweeps (
    id text NOT NULL,
    name text NOT NULL,
    owner text NOT NULL,
    submitted_by text,
    priority integer NOT NULL,
    state character varying(16) NOT NULL,
    spec json NOT NULL,
    data json NOT NULL,
    plugins json NOT NULL,
    data_dir text NOT NULL,
    warnings json NOT NULL,
    notes json NOT NULL,
    error text,
    idempotency_key text,
    submitted text NOT NULL,
    created_at timestamp without time zone NOT NULL,
    started_at timestamp without time zone,
    ended_at timestamp without time zone,
    seconds_trained double precision NOT NULL,
    revision integer NOT NULL,
    waiting_for text,
    work_in_flight double precision NOT NULL,
    work_per_second double precision,
    mlflow_store text NOT NULL,
    mlflow_experiment_id text,
    mlflow_error text,
    unsent integer NOT NULL,
    sending boolean NOT NULL,
    mlflow_run_id text,
    mlflow_state text,
    mlflow_deleted boolean NOT NULL,
    numerics_version integer DEFAULT 0 NOT NULL,
    library_versions text,
    uses_gpu boolean DEFAULT false NOT NULL,
    backends json DEFAULT '{}'::json NOT NULL,
    training_warnings json DEFAULT '[]'::json NOT NULL
);
CREATE TABLE public.trainings (
    id integer NOT NULL,
    key text NOT NULL,
    workload_id integer NOT NULL,
    recipe json NOT NULL,
    updates integer NOT NULL,
    diverged boolean NOT NULL,
    checkpoint text,
    checkpoint_row integer,
    initial_metrics json,
    checkpoint_checksum bigint
);
CREATE SEQUENCE public.trainings_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.trainings_id_seq OWNED BY public.trainings.id;
CREATE TABLE public.workloads (
    id integer NOT NULL,
    key text NOT NULL,
    document json NOT NULL
);
CREATE SEQUENCE public.workloads_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.workloads_id_seq OWNED BY public.workloads.id;
ALTER TABLE ONLY public.cells ALTER COLUMN id SET DEFAULT nextval('public.cells_id_seq'::regclass);
ALTER TABLE ONLY public.runs ALTER COLUMN id SET DEFAULT nextval('public.runs_id_seq'::regclass);
ALTER TABLE ONLY public.trainings ALTER COLUMN id SET DEFAULT nextval('public.trainings_id_seq'::regclass);
ALTER TABLE ONLY public.workloads ALTER COLUMN id SET DEFAULT nextval('public.workloads_id_seq'::regclass);
COPY public.archives (sweep_id, benchmark, content) FROM stdin;
\.
COPY public.cells (id, sweep_id, "position", "values", widened, before_finish, aside) FROM stdin;
1	c63bb2d8e874	0	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.9,"epsilon":0.1}	f	\N	\N
2	c63bb2d8e874	1	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.9,"epsilon":1e+30}	f	\N	\N
3	c63bb2d8e874	2	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.9,"epsilon":0.1}	f	\N	\N
4	c63bb2d8e874	3	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.9,"epsilon":1e+30}	f	\N	\N
5	5d63006b7fa5	0	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.3,"epsilon":0.05}	f	\N	\N
6	5d63006b7fa5	1	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.3,"epsilon":0.2}	f	\N	\N
7	5d63006b7fa5	2	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.3,"epsilon":0.6}	f	\N	\N
8	5d63006b7fa5	3	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.6,"epsilon":0.05}	f	\N	\N
9	5d63006b7fa5	4	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.6,"epsilon":0.2}	f	\N	\N
10	5d63006b7fa5	5	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.6,"epsilon":0.6}	f	\N	\N
11	5d63006b7fa5	6	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.9,"epsilon":0.05}	f	\N	\N
12	5d63006b7fa5	7	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.9,"epsilon":0.2}	f	\N	\N
13	5d63006b7fa5	8	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.9,"epsilon":0.6}	f	\N	\N
14	5d63006b7fa5	9	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.3,"epsilon":0.05}	f	\N	\N
15	5d63006b7fa5	10	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.3,"epsilon":0.2}	f	\N	\N
16	5d63006b7fa5	11	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.3,"epsilon":0.6}	f	\N	\N
17	5d63006b7fa5	12	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.6,"epsilon":0.05}	f	\N	\N
18	5d63006b7fa5	13	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.6,"epsilon":0.2}	f	\N	\N
19	5d63006b7fa5	14	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.6,"epsilon":0.6}	f	\N	\N
20	5d63006b7fa5	15	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.9,"epsilon":0.05}	f	\N	\N
21	5d63006b7fa5	16	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.9,"epsilon":0.2}	f	\N	\N
22	5d63006b7fa5	17	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.9,"epsilon":0.6}	f	\N	\N
\.
COPY public.deletions (sweep_id, mlflow_store, mlflow_experiment_id) FROM stdin;
\.
COPY public.headway_version (version_num) FROM stdin;
0002
\.
COPY public.instance (id, engine_seen_at, engine_view, engines_started, slices_started, slices_stored, worker_deaths, updates_trained) FROM stdin;
bbd804231257	2027-01-08 15:13:42.181112	{"host":"vm","nodes":[{"id":"here","host":"here","cpus":2.0,"gpus":0.0,"stacks":[]}],"demand":[{"cpus":1.0,"gpus":0.0,"stacks":1}],"store_error":null}	1	2	2	0	256
\.
COPY public.runs (id, sweep_id, cell_id, training_id, seed, state, length, target, updates, updates_trained, update_cost, metrics, fresh, paused, best, crashes, error, mlflow_updates, mlflow_best, unsent, sending, mlflow_run_id, mlflow_state, mlflow_deleted) FROM stdin;
3	c63bb2d8e874	2	3	1	diverged	40	40	6	6	1.5000058333333334e-05	{}	f	f	f	0	\N	0	f	4	f	\N	\N	f
4	c63bb2d8e874	2	4	2	diverged	40	40	6	6	1.5000058333333334e-05	{}	f	f	f	0	\N	0	f	4	f	\N	\N	f
7	c63bb2d8e874	4	7	1	diverged	40	40	6	6	1.5000058333333334e-05	{}	f	f	f	0	\N	0	f	4	f	\N	\N	f
8	c63bb2d8e874	4	8	2	diverged	40	40	6	6	1.5000058333333334e-05	{}	f	f	f	0	\N	0	f	4	f	\N	\N	f
1	c63bb2d8e874	1	1	1	finished	40	40	40	40	1.5000058333333334e-05	{"loss":0.007671836957579975}	f	f	t	0	\N	0	f	5	f	\N	\N	f
2	c63bb2d8e874	1	2	2	finished	40	40	40	40	1.5000058333333334e-05	{"loss":0.007671836957579975}	f	f	t	0	\N	0	f	5	f	\N	\N	f
5	c63bb2d8e874	3	5	1	finished	40	40	40	40	1.5000058333333334e-05	{"loss":0.0007405179483754423}	f	f	t	0	\N	0	f	5	f	\N	\N	f
6	c63bb2d8e874	3	6	2	finished	40	40	40	40	1.5000058333333334e-05	{"loss":0.0007405179483754423}	f	f	t	0	\N	0	f	5	f	\N	\N	f
9	5d63006b7fa5	5	9	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.3395138529661563}	f	f	f	0	\N	0	f	4	f	\N	\N	f
10	5d63006b7fa5	6	10	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.07538968141585409}	f	f	f	0	\N	0	f	4	f	\N	\N	f
11	5d63006b7fa5	7	11	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.029888778178631677}	f	f	f	0	\N	0	f	4	f	\N	\N	f
12	5d63006b7fa5	8	12	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.28419984908711166}	f	f	f	0	\N	0	f	4	f	\N	\N	f
13	5d63006b7fa5	9	13	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.03842153333365888}	f	f	f	0	\N	0	f	4	f	\N	\N	f
14	5d63006b7fa5	10	14	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.07123749864396928}	f	f	f	0	\N	0	f	4	f	\N	\N	f
15	5d63006b7fa5	11	15	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.21456200409710036}	f	f	f	0	\N	0	f	4	f	\N	\N	f
16	5d63006b7fa5	12	16	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.08160687377210371}	f	f	f	0	\N	0	f	4	f	\N	\N	f
17	5d63006b7fa5	13	17	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.30783777343986696}	f	f	f	0	\N	0	f	4	f	\N	\N	f
18	5d63006b7fa5	14	18	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.34184098819961667}	f	f	f	0	\N	0	f	4	f	\N	\N	f
19	5d63006b7fa5	15	19	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.08520616465183418}	f	f	f	0	\N	0	f	4	f	\N	\N	f
20	5d63006b7fa5	16	20	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.026412942767519026}	f	f	f	0	\N	0	f	4	f	\N	\N	f
21	5d63006b7fa5	17	21	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.2903464223959966}	f	f	f	0	\N	0	f	4	f	\N	\N	f
22	5d63006b7fa5	18	22	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.04754429176251785}	f	f	f	0	\N	0	f	4	f	\N	\N	f
23	5d63006b7fa5	19	23	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.022560840535830226}	f	f	f	0	\N	0	f	4	f	\N	\N	f
24	5d63006b7fa5	20	24	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.2255637342367409}	f	f	f	0	\N	0	f	4	f	\N	\N	f
25	5d63006b7fa5	21	25	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.03800606309735072}	f	f	f	0	\N	0	f	4	f	\N	\N	f
26	5d63006b7fa5	22	26	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.02153208551665416}	f	f	f	0	\N	0	f	4	f	\N	\N	f
\.
COPY public.segments (training_id, last_update, points) FROM stdin;
1	40	[[2,1799421222203,{"mu":0.9,"epsilon":0.1,"loss":0.3063517605}],[4,1799421222205,{"mu":0.9,"epsilon":0.1,"loss":0.06720481348727078}],[6,1799421222208,{"mu":0.9,"epsilon":0.1,"loss":0.06716914537113469}],[8,1799421222211,{"mu":0.9,"epsilon":0.1,"loss":0.17958235641578796}],[10,1799421222213,{"mu":0.9,"epsilon":0.1,"loss":0.19262343537910234}],[12,1799421222215,{"mu":0.9,"epsilon":0.1,"loss":0.09291974666189956}],[14,1799421222218,{"mu":0.9,"epsilon":0.1,"loss":0.012923071373620684}],[16,1799421222220,{"mu":0.9,"epsilon":0.1,"loss":0.020929557242960466}],[18,1799421222223,{"mu":0.9,"epsilon":0.1,"loss":0.060372448909233295}],[20,1799421222225,{"mu":0.9,"epsilon":0.1,"loss":0.060091928347724886}],[22,1799421222228,{"mu":0.9,"epsilon":0.1,"loss":0.024230369644114767}],[24,1799421222230,{"mu":0.9,"epsilon":0.1,"loss":0.0007037048964792949}],[26,1799421222232,{"mu":0.9,"epsilon":0.1,"loss":0.007952002814954104}],[28,1799421222235,{"mu":0.9,"epsilon":0.1,"loss":0.022418470490779743}],[30,1799421222237,{"mu":0.9,"epsilon":0.1,"loss":0.020935103643419693}],[32,1799421222239,{"mu":0.9,"epsilon":0.1,"loss":0.008159628754876982}],[34,1799421222242,{"mu":0.9,"epsilon":0.1,"loss":0.0012001905010267848}],[36,1799421222244,{"mu":0.9,"epsilon":0.1,"loss":0.004624237965280657}],[38,1799421222246,{"mu":0.9,"epsilon":0.1,"loss":0.009193628324872784}],[40,1799421222249,{"mu":0.9,"epsilon":0.1,"loss":0.007671836957579975}]]
3	6	[[2,1799421222203,{"mu":0.9,"epsilon":1e+30,"loss":5.0000500000000016e+119}],[4,1799421222205,{"mu":0.9,"epsilon":1e+30,"loss":5.000000005000003e+239}],[6,1799421222208,{}]]
5	40	[[2,1799421222203,{"mu":0.9,"epsilon":0.1,"loss":0.312881000805}],[4,1799421222205,{"mu":0.9,"epsilon":0.1,"loss":0.08494978710781292}],[6,1799421222208,{"mu":0.9,"epsilon":0.1,"loss":0.03887929576682435}],[8,1799421222211,{"mu":0.9,"epsilon":0.1,"loss":0.07686992752799959}],[10,1799421222213,{"mu":0.9,"epsilon":0.1,"loss":0.08122371676004586}],[12,1799421222215,{"mu":0.9,"epsilon":0.1,"loss":0.04485503693799551}],[14,1799421222218,{"mu":0.9,"epsilon":0.1,"loss":0.01336777697049886}],[16,1799421222220,{"mu":0.9,"epsilon":0.1,"loss":0.005915140414058769}],[18,1799421222223,{"mu":0.9,"epsilon":0.1,"loss":0.009122926949015545}],[20,1799421222225,{"mu":0.9,"epsilon":0.1,"loss":0.008646748606978527}],[22,1799421222228,{"mu":0.9,"epsilon":0.1,"loss":0.003965666319494238}],[24,1799421222230,{"mu":0.9,"epsilon":0.1,"loss":0.0005000941930785811}],[26,1799421222232,{"mu":0.9,"epsilon":0.1,"loss":0.00015478615268883628}],[28,1799421222235,{"mu":0.9,"epsilon":0.1,"loss":0.0010186438551231952}],[30,1799421222237,{"mu":0.9,"epsilon":0.1,"loss":0.001302109422334682}],[32,1799421222239,{"mu":0.9,"epsilon":0.1,"loss":0.0009796144354806092}],[34,1799421222242,{"mu":0.9,"epsilon":0.1,"loss":0.0007167641044177835}],[36,1799421222244,{"mu":0.9,"epsilon":0.1,"loss":0.000731578170803026}],[38,1799421222246,{"mu":0.9,"epsilon":0.1,"loss":0.0008006251437017323}],[40,1799421222249,{"mu":0.9,"epsilon":0.1,"loss":0.0007405179483754423}]]
7	6	[[2,1799421222203,{"mu":0.9,"epsilon":1e+30,"loss":1.80501805e+120}],[4,1799421222205,{"mu":0.9,"epsilon":1e+30,"loss":2.352294052352295e+241}],[6,1799421222208,{}]]
2	40	[[2,1799421222203,{"mu":0.9,"epsilon":0.1,"loss":0.3063517605}],[4,1799421222205,{"mu":0.9,"epsilon":0.1,"loss":0.06720481348727078}],[6,1799421222208,{"mu":0.9,"epsilon":0.1,"loss":0.06716914537113469}],[8,1799421222211,{"mu":0.9,"epsilon":0.1,"loss":0.17958235641578796}],[10,1799421222213,{"mu":0.9,"epsilon":0.1,"loss":0.19262343537910234}],[12,1799421222215,{"mu":0.9,"epsilon":0.1,"loss":0.09291974666189956}],[14,1799421222218,{"mu":0.9,"epsilon":0.1,"loss":0.012923071373620684}],[16,1799421222220,{"mu":0.9,"epsilon":0.1,"loss":0.020929557242960466}],[18,1799421222223,{"mu":0.9,"epsilon":0.1,"loss":0.060372448909233295}],[20,1799421222225,{"mu":0.9,"epsilon":0.1,"loss":0.060091928347724886}],[22,1799421222228,{"mu":0.9,"epsilon":0.1,"loss":0.024230369644114767}],[24,1799421222230,{"mu":0.9,"epsilon":0.1,"loss":0.0007037048964792949}],[26,1799421222232,{"mu":0.9,"epsilon":0.1,"loss":0.007952002814954104}],[28,1799421222235,{"mu":0.9,"epsilon":0.1,"loss":0.022418470490779743}],[30,1799421222237,{"mu":0.9,"epsilon":0.1,"loss":0.020935103643419693}],[32,1799421222239,{"mu":0.9,"epsilon":0.1,"loss":0.008159628754876982}],[34,1799421222242,{"mu":0.9,"epsilon":0.1,"loss":0.0012001905010267848}],[36,1799421222244,{"mu":0.9,"epsilon":0.1,"loss":0.004624237965280657}],[38,1799421222246,{"mu":0.9,"epsilon":0.1,"loss":0.009193628324872784}],[40,1799421222249,{"mu":0.9,"epsilon":0.1,"loss":0.007671836957579975}]]
4	6	[[2,1799421222203,{"mu":0.9,"epsilon":1e+30,"loss":5.0000500000000016e+119}],[4,1799421222205,{"mu":0.9,"epsilon":1e+30,"loss":5.000000005000003e+239}],[6,1799421222208,{}]]
6	40	[[2,1799421222203,{"mu":0.9,"epsilon":0.1,"loss":0.312881000805}],[4,1799421222205,{"mu":0.9,"epsilon":0.1,"loss":0.08494978710781292}],[6,1799421222208,{"mu":0.9,"epsilon":0.1,"loss":0.03887929576682435}],[8,1799421222211,{"mu":0.9,"epsilon":0.1,"loss":0.07686992752799959}],[10,1799421222213,{"mu":0.9,"epsilon":0.1,"loss":0.08122371676004586}],[12,1799421222215,{"mu":0.9,"epsilon":0.1,"loss":0.04485503693799551}],[14,1799421222218,{"mu":0.9,"epsilon":0.1,"loss":0.01336777697049886}],[16,1799421222220,{"mu":0.9,"epsilon":0.1,"loss":0.005915140414058769}],[18,1799421222223,{"mu":0.9,"epsilon":0.1,"loss":0.009122926949015545}],[20,1799421222225,{"mu":0.9,"epsilon":0.1,"loss":0.008646748606978527}],[22,1799421222228,{"mu":0.9,"epsilon":0.1,"loss":0.003965666319494238}],[24,1799421222230,{"mu":0.9,"epsilon":0.1,"loss":0.0005000941930785811}],[26,1799421222232,{"mu":0.9,"epsilon":0.1,"loss":0.00015478615268883628}],[28,1799421222235,{"mu":0.9,"epsilon":0.1,"loss":0.0010186438551231952}],[30,1799421222237,{"mu":0.9,"epsilon":0.1,"loss":0.001302109422334682}],[32,1799421222239,{"mu":0.9,"epsilon":0.1,"loss":0.0009796144354806092}],[34,1799421222242,{"mu":0.9,"epsilon":0.1,"loss":0.0007167641044177835}],[36,1799421222244,{"mu":0.9,"epsilon":0.1,"loss":0.000731578170803026}],[38,1799421222246,{"mu":0.9,"epsilon":0.1,"loss":0.0008006251437017323}],[40,1799421222249,{"mu":0.9,"epsilon":0.1,"loss":0.0007405179483754423}]]
8	6	[[2,1799421222203,{"mu":0.9,"epsilon":1e+30,"loss":1.80501805e+120}],[4,1799421222205,{"mu":0.9,"epsilon":1e+30,"loss":2.352294052352295e+241}],[6,1799421222208,{}]]
9	4	[[2,1799421222343,{"mu":0.3,"epsilon":0.05,"loss":0.44268720878125}],[4,1799421222346,{"mu":0.3,"epsilon":0.05,"loss":0.3395138529661563}]]
10	4	[[2,1799421222343,{"mu":0.3,"epsilon":0.2,"loss":0.21374396800000006}],[4,1799421222346,{"mu":0.3,"epsilon":0.2,"loss":0.07538968141585409}]]
11	4	[[2,1799421222343,{"mu":0.3,"epsilon":0.6,"loss":0.037663168}],[4,1799421222346,{"mu":0.3,"epsilon":0.6,"loss":0.029888778178631677}]]
12	4	[[2,1799421222343,{"mu":0.6,"epsilon":0.05,"loss":0.42933904253124994}],[4,1799421222346,{"mu":0.6,"epsilon":0.05,"loss":0.28419984908711166}]]
13	4	[[2,1799421222343,{"mu":0.6,"epsilon":0.2,"loss":0.18017312800000002}],[4,1799421222346,{"mu":0.6,"epsilon":0.2,"loss":0.03842153333365888}]]
14	4	[[2,1799421222343,{"mu":0.6,"epsilon":0.6,"loss":0.055921287999999986}],[4,1799421222346,{"mu":0.6,"epsilon":0.6,"loss":0.07123749864396928}]]
15	4	[[2,1799421222343,{"mu":0.9,"epsilon":0.05,"loss":0.4162161012812499}],[4,1799421222346,{"mu":0.9,"epsilon":0.05,"loss":0.21456200409710036}]]
16	4	[[2,1799421222343,{"mu":0.9,"epsilon":0.2,"loss":0.150205888}],[4,1799421222346,{"mu":0.9,"epsilon":0.2,"loss":0.08160687377210371}]]
17	4	[[2,1799421222343,{"mu":0.9,"epsilon":0.6,"loss":0.106611808}],[4,1799421222346,{"mu":0.9,"epsilon":0.6,"loss":0.30783777343986696}]]
18	4	[[2,1799421222343,{"mu":0.3,"epsilon":0.05,"loss":0.4433538564278125}],[4,1799421222346,{"mu":0.3,"epsilon":0.05,"loss":0.34184098819961667}]]
19	4	[[2,1799421222343,{"mu":0.3,"epsilon":0.2,"loss":0.22078742152000005}],[4,1799421222346,{"mu":0.3,"epsilon":0.2,"loss":0.08520616465183418}]]
20	4	[[2,1799421222343,{"mu":0.3,"epsilon":0.6,"loss":0.041428711119999996}],[4,1799421222346,{"mu":0.3,"epsilon":0.6,"loss":0.026412942767519026}]]
21	4	[[2,1799421222343,{"mu":0.6,"epsilon":0.05,"loss":0.43065039808}],[4,1799421222346,{"mu":0.6,"epsilon":0.05,"loss":0.2903464223959966}]]
22	4	[[2,1799421222343,{"mu":0.6,"epsilon":0.2,"loss":0.19296389248}],[4,1799421222346,{"mu":0.6,"epsilon":0.2,"loss":0.04754429176251785}]]
23	4	[[2,1799421222343,{"mu":0.6,"epsilon":0.6,"loss":0.03623260288}],[4,1799421222346,{"mu":0.6,"epsilon":0.6,"loss":0.022560840535830226}]]
24	4	[[2,1799421222343,{"mu":0.9,"epsilon":0.05,"loss":0.4181502249878125}],[4,1799421222346,{"mu":0.9,"epsilon":0.05,"loss":0.2255637342367409}]]
25	4	[[2,1799421222343,{"mu":0.9,"epsilon":0.2,"loss":0.16744782088}],[4,1799421222346,{"mu":0.9,"epsilon":0.2,"loss":0.03800606309735072}]]
26	4	[[2,1799421222343,{"mu":0.9,"epsilon":0.6,"loss":0.03624912328}],[4,1799421222346,{"mu":0.9,"epsilon":0.6,"loss":0.02153208551665416}]]
\.
COPY public.sweeps (id, name, owner, submitted_by, priority, state, spec, data, plugins, data_dir, warnings, notes, error, idempotency_key, submitted, created_at, started_at, ended_at, seconds_trained, revision, waiting_for, work_in_flight, work_per_second, mlflow_store, mlflow_experiment_id, mlflow_error, unsent, sending, mlflow_run_id, mlflow_state, mlflow_deleted, numerics_version, library_versions, uses_gpu, backends, training_warnings) FROM stdin;
c63bb2d8e874	μ	anonymous	\N	0	succeeded	{"benchmark":{"name":"quadratic","eigenvalues":[0.1,1.0]},"precision":"float64","updates":40,"optimizer":["cm","nag"],"mu_max":0.9,"epsilon":[0.1,1e+30],"name":"μ","metric":"loss","goal":"minimize","validation":0.0,"search":"grid","search_seed":0,"across_mu_max":false,"widen":false,"experiment":"μ","priority":0,"cache":true,"resources":{"cpus":1},"diagnostics":{"before_finish":false},"seeds":[1,2],"select":"last","tune":["mu_max","epsilon"],"tags":{"a":"b"}}	{"quadratic":"generated"}	{}	/data	[]	[]	\N	\N	0860d7047ea3e6b4d2c18831a2c0c637ab1c1d4d	2027-01-08 15:13:42.142722	2027-01-08 15:13:42.188609	2027-01-08 15:13:42.278191	0	2	\N	0	\N	embedded	\N	\N	3	f	\N	\N	f	1	torch 2.16.0, NumPy 2.6.0	f	{"quadratic":{"name":"stacked","reason":"it is built in, and tested against the reference backend"}}	[]
5d63006b7fa5	quadratic	ada	ada	0	cancelled	{"benchmark":{"name":"quadratic","eigenvalues":[0.1,1.0]},"precision":"float64","updates":40,"optimizer":["cm","nag"],"mu_max":[0.3,0.6,0.9],"epsilon":[0.05,0.2,0.6],"name":"quadratic","metric":"loss","goal":"minimize","validation":0.0,"search":"grid","search_seed":0,"across_mu_max":false,"widen":false,"experiment":"quadratic","priority":0,"cache":true,"resources":{"cpus":1},"diagnostics":{"before_finish":false},"seeds":[0],"select":"last","tune":["mu_max","epsilon"],"tags":{},"time_limit":3600.0}	{"quadratic":"generated"}	{}	/data	[]	[]	\N	a key	7c9e6a1df70bb9ca71884c367cd265542e7ef3f6	2027-01-08 15:13:42.307074	2027-01-08 15:13:42.335709	2027-01-08 15:13:42.372562	0	2	\N	0	\N	embedded	\N	\N	3	f	\N	\N	f	1	torch 2.16.0, NumPy 2.6.0	f	{"quadratic":{"name":"stacked","reason":"it is built in, and tested against the reference backend"}}	[]
\.
COPY public.trainings (id, key, workload_id, recipe, updates, diverged, checkpoint, checkpoint_row, initial_metrics, checkpoint_checksum) FROM stdin;
1	753f0f46ebfd396fe8b3189c339db72f55d9b23b-1	1	{"seed":1,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.1,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{},"version":2}	40	f	20936ebabce5471a-7b272ac8	0	{"loss":0.55}	619569557
3	93daffc4b0279438c139b9ebf6b2818bb69eceb5-1	1	{"seed":1,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":1e+30,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{},"version":2}	6	t	\N	\N	{"loss":0.55}	\N
5	801139fe97743b3b17db56c7e27c67dc61e753a1-1	1	{"seed":1,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.1,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0},"version":2}	40	f	20936ebabce5471a-7b272ac8	1	{"loss":0.55}	216793882
7	9303be6ff0ff530326b826c36fc52bdac8ec9eea-1	1	{"seed":1,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":1e+30,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0},"version":2}	6	t	\N	\N	{"loss":0.55}	\N
2	753f0f46ebfd396fe8b3189c339db72f55d9b23b-2	1	{"seed":2,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.1,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{},"version":2}	40	f	20936ebabce5471a-7b272ac8	2	{"loss":0.55}	619569557
4	93daffc4b0279438c139b9ebf6b2818bb69eceb5-2	1	{"seed":2,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":1e+30,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{},"version":2}	6	t	\N	\N	{"loss":0.55}	\N
6	801139fe97743b3b17db56c7e27c67dc61e753a1-2	1	{"seed":2,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.1,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0},"version":2}	40	f	20936ebabce5471a-7b272ac8	3	{"loss":0.55}	216793882
8	9303be6ff0ff530326b826c36fc52bdac8ec9eea-2	1	{"seed":2,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":1e+30,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0},"version":2}	6	t	\N	\N	{"loss":0.55}	\N
9	5cb5e75fe1128c62ddbd1a7920fdce7c48b686c1-0	1	{"seed":0,"momentum":{"mu_max":0.3,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.05,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{},"version":2}	4	f	8b0a0161f46d4ceb-25a5db48	0	{"loss":0.55}	3684040220
10	6e9b45181dec51ebb336a1d45c5fde9f8bcf07ae-0	1	{"seed":0,"momentum":{"mu_max":0.3,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.2,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{},"version":2}	4	f	8b0a0161f46d4ceb-25a5db48	1	{"loss":0.55}	3364977027
11	8e1211d06b0997cdda795ab59141b09016bcfb1c-0	1	{"seed":0,"momentum":{"mu_max":0.3,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.6,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{},"version":2}	4	f	8b0a0161f46d4ceb-25a5db48	2	{"loss":0.55}	2961477875
12	6be7cad37eebc26f5c75203591ca0cde884a3362-0	1	{"seed":0,"momentum":{"mu_max":0.6,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.05,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{},"version":2}	4	f	8b0a0161f46d4ceb-25a5db48	3	{"loss":0.55}	40767565
13	c33f6ae2de05759be755b12653b16e04d87e339d-0	1	{"seed":0,"momentum":{"mu_max":0.6,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.2,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{},"version":2}	4	f	8b0a0161f46d4ceb-25a5db48	4	{"loss":0.55}	265282347
14	1b6d9a0a99c43134bd30e30e7f19dc3c267a5943-0	1	{"seed":0,"momentum":{"mu_max":0.6,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.6,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{},"version":2}	4	f	8b0a0161f46d4ceb-25a5db48	5	{"loss":0.55}	4134181469
15	f95be47e37db98f5e2de8feaf9441128bdf2b003-0	1	{"seed":0,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.05,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{},"version":2}	4	f	8b0a0161f46d4ceb-25a5db48	6	{"loss":0.55}	54797052
16	311bf8fcbdec185104394a4bfc2d5804c4109b96-0	1	{"seed":0,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.2,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{},"version":2}	4	f	8b0a0161f46d4ceb-25a5db48	7	{"loss":0.55}	3639315024
17	8a2ff52dd76d3008c581f5c18b617a0785172146-0	1	{"seed":0,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.6,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{},"version":2}	4	f	8b0a0161f46d4ceb-25a5db48	8	{"loss":0.55}	140112578
18	b9db26300a1f1b150655b5bb2e175cf129463083-0	1	{"seed":0,"momentum":{"mu_max":0.3,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.05,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0},"version":2}	4	f	8b0a0161f46d4ceb-25a5db48	9	{"loss":0.55}	152833970
19	6dfd4dc6e850301a198cb00c596e597c7c15bfb7-0	1	{"seed":0,"momentum":{"mu_max":0.3,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.2,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0},"version":2}	4	f	8b0a0161f46d4ceb-25a5db48	10	{"loss":0.55}	3925522086
20	9824035cb40ccfd868cf1522063134bcac4993df-0	1	{"seed":0,"momentum":{"mu_max":0.3,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.6,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0},"version":2}	4	f	8b0a0161f46d4ceb-25a5db48	11	{"loss":0.55}	1996471065
21	ea16e00a1c9be7df937d94160ffbfcd1d9439b71-0	1	{"seed":0,"momentum":{"mu_max":0.6,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.05,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0},"version":2}	4	f	8b0a0161f46d4ceb-25a5db48	12	{"loss":0.55}	2637265483
22	5ac40f4799c216306ab474cfae90562025032c3b-0	1	{"seed":0,"momentum":{"mu_max":0.6,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.2,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0},"version":2}	4	f	8b0a0161f46d4ceb-25a5db48	13	{"loss":0.55}	2098800570
23	ceda859dcbc8b953bc7d944af00c572df8cf1c9e-0	1	{"seed":0,"momentum":{"mu_max":0.6,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.6,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0},"version":2}	4	f	8b0a0161f46d4ceb-25a5db48	14	{"loss":0.55}	2851026185
24	6ad276f94984f1a919417c986abd391200b9101a-0	1	{"seed":0,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.05,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0},"version":2}	4	f	8b0a0161f46d4ceb-25a5db48	15	{"loss":0.55}	2703416841
25	7a9dadbfd4d0b71bc14cf0c9aadac5c14d3f5834-0	1	{"seed":0,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.2,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0},"version":2}	4	f	8b0a0161f46d4ceb-25a5db48	16	{"loss":0.55}	3097536805
26	32634893b438d35b63288f87665d02a37ee9f001-0	1	{"seed":0,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.6,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0},"version":2}	4	f	8b0a0161f46d4ceb-25a5db48	17	{"loss":0.55}	1448011113
\.
COPY public.workloads (id, key, document) FROM stdin;
1	fb3cbd86a3c9e77897c8f02f288b781671cf388f	{"benchmark":{"name":"quadratic","options":{"eigenvalues":[0.1,1.0],"noise":0.0}},"source":{"kind":"generated","train_cases":null,"test_cases":1,"file":null,"digest":null,"note":null,"unused_cases":0,"val_cases":0,"streamed":null,"checksum":[],"is_stateful":false},"size":{"parameters":2,"flops":2,"activations":2,"case_bytes":8,"input_flops":0,"outputs":1,"user_defined":false,"unstackable_reason":null,"native_dtype":null},"rule":{"name":"momentum","options":{}},"updates":40,"batch_size":1,"evaluation":{"points":[2,4,6,8,10,12,14,16,18,20,22,24,26,28,30,32,34,36,38,40],"whole":[40],"sample":100,"aside":null,"best_point":null},"validation_cases":0,"precision":"float64","gradient_lags":[],"allow_tf32":false,"backend":"auto","version":2}
\.
SELECT pg_catalog.setval('public.cells_id_seq', 22, true);
SELECT pg_catalog.setval('public.runs_id_seq', 26, true);
SELECT pg_catalog.setval('public.trainings_id_seq', 26, true);
SELECT pg_catalog.setval('public.workloads_id_seq', 1, true);
ALTER TABLE ONLY public.headway_version
    ADD CONSTRAINT headway_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.archives
    ADD CONSTRAINT pk_archives PRIMARY KEY (sweep_id, benchmark);
ALTER TABLE ONLY public.cells
    ADD CONSTRAINT pk_cells PRIMARY KEY (id);
ALTER TABLE ONLY public.deletions
    ADD CONSTRAINT pk_deletions PRIMARY KEY (sweep_id);
ALTER TABLE ONLY public.instance
    ADD CONSTRAINT pk_instance PRIMARY KEY (id);
ALTER TABLE ONLY public.runs
    ADD CONSTRAINT pk_runs PRIMARY KEY (id);
ALTER TABLE ONLY public.segments
    ADD CONSTRAINT pk_segments PRIMARY KEY (training_id, last_update);
ALTER TABLE ONLY public.sweeps
    ADD CONSTRAINT pk_sweeps PRIMARY KEY (id);
ALTER TABLE ONLY public.trainings
    ADD CONSTRAINT pk_trainings PRIMARY KEY (id);
ALTER TABLE ONLY public.workloads
    ADD CONSTRAINT pk_workloads PRIMARY KEY (id);
ALTER TABLE ONLY public.sweeps
    ADD CONSTRAINT uq_sweeps_idempotency_key_owner UNIQUE (idempotency_key, owner);
ALTER TABLE ONLY public.trainings
    ADD CONSTRAINT uq_trainings_key UNIQUE (key);
ALTER TABLE ONLY public.workloads
    ADD CONSTRAINT uq_workloads_key UNIQUE (key);
CREATE INDEX ix_cells_sweep_id ON public.cells USING btree (sweep_id);
CREATE INDEX ix_runs_cell_id ON public.runs USING btree (cell_id);
CREATE INDEX ix_runs_sweep_id_state ON public.runs USING btree (sweep_id, state);
CREATE INDEX ix_runs_training_id ON public.runs USING btree (training_id);
CREATE INDEX ix_runs_unsent ON public.runs USING btree (unsent);
CREATE INDEX ix_sweeps_created_at ON public.sweeps USING btree (created_at);
CREATE INDEX ix_sweeps_state ON public.sweeps USING btree (state);
CREATE INDEX ix_sweeps_unsent ON public.sweeps USING btree (unsent);
CREATE INDEX ix_trainings_checkpoint ON public.trainings USING btree (checkpoint);
CREATE INDEX ix_trainings_workload_id ON public.trainings USING btree (workload_id);
ALTER TABLE ONLY public.archives
    ADD CONSTRAINT fk_archives_sweep_id FOREIGN KEY (sweep_id) REFERENCES public.sweeps(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.cells
    ADD CONSTRAINT fk_cells_sweep_id FOREIGN KEY (sweep_id) REFERENCES public.sweeps(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.runs
    ADD CONSTRAINT fk_runs_cell_id FOREIGN KEY (cell_id) REFERENCES public.cells(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.runs
    ADD CONSTRAINT fk_runs_sweep_id FOREIGN KEY (sweep_id) REFERENCES public.sweeps(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.runs
    ADD CONSTRAINT fk_runs_training_id FOREIGN KEY (training_id) REFERENCES public.trainings(id);
ALTER TABLE ONLY public.segments
    ADD CONSTRAINT fk_segments_training_id FOREIGN KEY (training_id) REFERENCES public.trainings(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.trainings
    ADD CONSTRAINT fk_trainings_workload_id FOREIGN KEY (workload_id) REFERENCES public.workloads(id);
