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
    trained bigint NOT NULL,
    update_cost double precision NOT NULL,
    metrics json NOT NULL,
    apart boolean NOT NULL,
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
    data_dir text NOT NULL,
    code text NOT NULL,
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
    mlflow_deleted boolean NOT NULL
);
CREATE TABLE public.trainings (
    id integer NOT NULL,
    key text NOT NULL,
    workload_id integer NOT NULL,
    recipe json NOT NULL,
    updates integer NOT NULL,
    diverged boolean NOT NULL,
    checkpoint text,
    checkpoint_row integer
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
COPY public.cells (id, sweep_id, "position", "values", widened, before_finish, aside) FROM stdin;
1	a1240a6750c3	0	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.9,"epsilon":0.1}	f	\N	\N
2	a1240a6750c3	1	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.9,"epsilon":1e+30}	f	\N	\N
3	a1240a6750c3	2	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.9,"epsilon":0.1}	f	\N	\N
4	a1240a6750c3	3	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.9,"epsilon":1e+30}	f	\N	\N
5	6175cc6f1e79	0	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.3,"epsilon":0.05}	f	\N	\N
6	6175cc6f1e79	1	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.3,"epsilon":0.2}	f	\N	\N
7	6175cc6f1e79	2	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.3,"epsilon":0.6}	f	\N	\N
8	6175cc6f1e79	3	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.6,"epsilon":0.05}	f	\N	\N
9	6175cc6f1e79	4	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.6,"epsilon":0.2}	f	\N	\N
10	6175cc6f1e79	5	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.6,"epsilon":0.6}	f	\N	\N
11	6175cc6f1e79	6	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.9,"epsilon":0.05}	f	\N	\N
12	6175cc6f1e79	7	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.9,"epsilon":0.2}	f	\N	\N
13	6175cc6f1e79	8	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"cm","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.9,"epsilon":0.6}	f	\N	\N
14	6175cc6f1e79	9	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.3,"epsilon":0.05}	f	\N	\N
15	6175cc6f1e79	10	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.3,"epsilon":0.2}	f	\N	\N
16	6175cc6f1e79	11	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.3,"epsilon":0.6}	f	\N	\N
17	6175cc6f1e79	12	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.6,"epsilon":0.05}	f	\N	\N
18	6175cc6f1e79	13	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.6,"epsilon":0.2}	f	\N	\N
19	6175cc6f1e79	14	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.6,"epsilon":0.6}	f	\N	\N
20	6175cc6f1e79	15	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.9,"epsilon":0.05}	f	\N	\N
21	6175cc6f1e79	16	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.9,"epsilon":0.2}	f	\N	\N
22	6175cc6f1e79	17	{"benchmark":"quadratic","benchmark.eigenvalues":[0.1,1.0],"benchmark.noise":0.0,"optimizer":"nag","momentum_schedule":"constant","finish":0,"epsilon_schedule":"constant","warmup":0,"weight_decay":0.0,"clip_norm":null,"init":"torch","init_scale":1.0,"batch_size":1,"updates":40,"eval_every":null,"precision":"float64","mu_max":0.9,"epsilon":0.6}	f	\N	\N
\.
COPY public.deletions (sweep_id, mlflow_store, mlflow_experiment_id) FROM stdin;
\.
COPY public.headway_version (version_num) FROM stdin;
0001
\.
COPY public.instance (id, engine_seen_at, engine_view, engines_started, slices_started, slices_stored, worker_deaths, updates_trained) FROM stdin;
3a3d219d8685	2027-01-02 17:16:41.299192	{"host":"vm","nodes":[{"id":"here","host":"here","cpus":2.0,"gpus":0.0,"stacks":[]}],"demand":[{"cpus":1.0,"gpus":0.0,"stacks":1}],"store_error":null}	1	2	2	0	256
\.
COPY public.runs (id, sweep_id, cell_id, training_id, seed, state, length, target, updates, trained, update_cost, metrics, apart, paused, best, crashes, error, mlflow_updates, mlflow_best, unsent, sending, mlflow_run_id, mlflow_state, mlflow_deleted) FROM stdin;
3	a1240a6750c3	2	3	1	diverged	40	40	6	6	1.5000058333333334e-05	{}	f	f	f	0	\N	0	f	4	f	\N	\N	f
4	a1240a6750c3	2	4	2	diverged	40	40	6	6	1.5000058333333334e-05	{}	f	f	f	0	\N	0	f	4	f	\N	\N	f
7	a1240a6750c3	4	7	1	diverged	40	40	6	6	1.5000058333333334e-05	{}	f	f	f	0	\N	0	f	4	f	\N	\N	f
8	a1240a6750c3	4	8	2	diverged	40	40	6	6	1.5000058333333334e-05	{}	f	f	f	0	\N	0	f	4	f	\N	\N	f
1	a1240a6750c3	1	1	1	finished	40	40	40	40	1.5000058333333334e-05	{"loss":0.007671836957579975}	f	f	t	0	\N	0	f	5	f	\N	\N	f
2	a1240a6750c3	1	2	2	finished	40	40	40	40	1.5000058333333334e-05	{"loss":0.007671836957579975}	f	f	t	0	\N	0	f	5	f	\N	\N	f
5	a1240a6750c3	3	5	1	finished	40	40	40	40	1.5000058333333334e-05	{"loss":0.0007405179483754423}	f	f	t	0	\N	0	f	5	f	\N	\N	f
6	a1240a6750c3	3	6	2	finished	40	40	40	40	1.5000058333333334e-05	{"loss":0.0007405179483754423}	f	f	t	0	\N	0	f	5	f	\N	\N	f
9	6175cc6f1e79	5	9	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.3395138529661563}	f	f	f	0	\N	0	f	4	f	\N	\N	f
10	6175cc6f1e79	6	10	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.07538968141585409}	f	f	f	0	\N	0	f	4	f	\N	\N	f
11	6175cc6f1e79	7	11	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.029888778178631677}	f	f	f	0	\N	0	f	4	f	\N	\N	f
12	6175cc6f1e79	8	12	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.28419984908711166}	f	f	f	0	\N	0	f	4	f	\N	\N	f
13	6175cc6f1e79	9	13	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.03842153333365888}	f	f	f	0	\N	0	f	4	f	\N	\N	f
14	6175cc6f1e79	10	14	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.07123749864396928}	f	f	f	0	\N	0	f	4	f	\N	\N	f
15	6175cc6f1e79	11	15	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.21456200409710036}	f	f	f	0	\N	0	f	4	f	\N	\N	f
16	6175cc6f1e79	12	16	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.08160687377210371}	f	f	f	0	\N	0	f	4	f	\N	\N	f
17	6175cc6f1e79	13	17	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.30783777343986696}	f	f	f	0	\N	0	f	4	f	\N	\N	f
18	6175cc6f1e79	14	18	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.34184098819961667}	f	f	f	0	\N	0	f	4	f	\N	\N	f
19	6175cc6f1e79	15	19	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.08520616465183418}	f	f	f	0	\N	0	f	4	f	\N	\N	f
20	6175cc6f1e79	16	20	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.026412942767519026}	f	f	f	0	\N	0	f	4	f	\N	\N	f
21	6175cc6f1e79	17	21	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.2903464223959966}	f	f	f	0	\N	0	f	4	f	\N	\N	f
22	6175cc6f1e79	18	22	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.04754429176251785}	f	f	f	0	\N	0	f	4	f	\N	\N	f
23	6175cc6f1e79	19	23	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.022560840535830226}	f	f	f	0	\N	0	f	4	f	\N	\N	f
24	6175cc6f1e79	20	24	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.2255637342367409}	f	f	f	0	\N	0	f	4	f	\N	\N	f
25	6175cc6f1e79	21	25	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.03800606309735072}	f	f	f	0	\N	0	f	4	f	\N	\N	f
26	6175cc6f1e79	22	26	0	cancelled	40	40	4	4	1.5000058333333334e-05	{"loss":0.02153208551665416}	f	f	f	0	\N	0	f	4	f	\N	\N	f
\.
COPY public.segments (training_id, last_update, points) FROM stdin;
1	40	[[2,1798910201317,{"mu":0.9,"epsilon":0.1,"loss":0.3063517605}],[4,1798910201318,{"mu":0.9,"epsilon":0.1,"loss":0.06720481348727078}],[6,1798910201320,{"mu":0.9,"epsilon":0.1,"loss":0.06716914537113469}],[8,1798910201321,{"mu":0.9,"epsilon":0.1,"loss":0.17958235641578796}],[10,1798910201323,{"mu":0.9,"epsilon":0.1,"loss":0.19262343537910234}],[12,1798910201324,{"mu":0.9,"epsilon":0.1,"loss":0.09291974666189956}],[14,1798910201325,{"mu":0.9,"epsilon":0.1,"loss":0.012923071373620684}],[16,1798910201326,{"mu":0.9,"epsilon":0.1,"loss":0.020929557242960466}],[18,1798910201327,{"mu":0.9,"epsilon":0.1,"loss":0.060372448909233295}],[20,1798910201328,{"mu":0.9,"epsilon":0.1,"loss":0.060091928347724886}],[22,1798910201329,{"mu":0.9,"epsilon":0.1,"loss":0.024230369644114767}],[24,1798910201331,{"mu":0.9,"epsilon":0.1,"loss":0.0007037048964792949}],[26,1798910201332,{"mu":0.9,"epsilon":0.1,"loss":0.007952002814954104}],[28,1798910201333,{"mu":0.9,"epsilon":0.1,"loss":0.022418470490779743}],[30,1798910201334,{"mu":0.9,"epsilon":0.1,"loss":0.020935103643419693}],[32,1798910201335,{"mu":0.9,"epsilon":0.1,"loss":0.008159628754876982}],[34,1798910201336,{"mu":0.9,"epsilon":0.1,"loss":0.0012001905010267848}],[36,1798910201337,{"mu":0.9,"epsilon":0.1,"loss":0.004624237965280657}],[38,1798910201339,{"mu":0.9,"epsilon":0.1,"loss":0.009193628324872784}],[40,1798910201340,{"mu":0.9,"epsilon":0.1,"loss":0.007671836957579975}]]
3	6	[[2,1798910201317,{"mu":0.9,"epsilon":1e+30,"loss":5.0000500000000016e+119}],[4,1798910201318,{"mu":0.9,"epsilon":1e+30,"loss":5.000000005000003e+239}],[6,1798910201320,{}]]
5	40	[[2,1798910201317,{"mu":0.9,"epsilon":0.1,"loss":0.312881000805}],[4,1798910201318,{"mu":0.9,"epsilon":0.1,"loss":0.08494978710781292}],[6,1798910201320,{"mu":0.9,"epsilon":0.1,"loss":0.03887929576682435}],[8,1798910201321,{"mu":0.9,"epsilon":0.1,"loss":0.07686992752799959}],[10,1798910201323,{"mu":0.9,"epsilon":0.1,"loss":0.08122371676004586}],[12,1798910201324,{"mu":0.9,"epsilon":0.1,"loss":0.04485503693799551}],[14,1798910201325,{"mu":0.9,"epsilon":0.1,"loss":0.01336777697049886}],[16,1798910201326,{"mu":0.9,"epsilon":0.1,"loss":0.005915140414058769}],[18,1798910201327,{"mu":0.9,"epsilon":0.1,"loss":0.009122926949015545}],[20,1798910201328,{"mu":0.9,"epsilon":0.1,"loss":0.008646748606978527}],[22,1798910201329,{"mu":0.9,"epsilon":0.1,"loss":0.003965666319494238}],[24,1798910201331,{"mu":0.9,"epsilon":0.1,"loss":0.0005000941930785811}],[26,1798910201332,{"mu":0.9,"epsilon":0.1,"loss":0.00015478615268883628}],[28,1798910201333,{"mu":0.9,"epsilon":0.1,"loss":0.0010186438551231952}],[30,1798910201334,{"mu":0.9,"epsilon":0.1,"loss":0.001302109422334682}],[32,1798910201335,{"mu":0.9,"epsilon":0.1,"loss":0.0009796144354806092}],[34,1798910201336,{"mu":0.9,"epsilon":0.1,"loss":0.0007167641044177835}],[36,1798910201337,{"mu":0.9,"epsilon":0.1,"loss":0.000731578170803026}],[38,1798910201339,{"mu":0.9,"epsilon":0.1,"loss":0.0008006251437017323}],[40,1798910201340,{"mu":0.9,"epsilon":0.1,"loss":0.0007405179483754423}]]
7	6	[[2,1798910201317,{"mu":0.9,"epsilon":1e+30,"loss":1.80501805e+120}],[4,1798910201318,{"mu":0.9,"epsilon":1e+30,"loss":2.352294052352295e+241}],[6,1798910201320,{}]]
2	40	[[2,1798910201317,{"mu":0.9,"epsilon":0.1,"loss":0.3063517605}],[4,1798910201318,{"mu":0.9,"epsilon":0.1,"loss":0.06720481348727078}],[6,1798910201320,{"mu":0.9,"epsilon":0.1,"loss":0.06716914537113469}],[8,1798910201321,{"mu":0.9,"epsilon":0.1,"loss":0.17958235641578796}],[10,1798910201323,{"mu":0.9,"epsilon":0.1,"loss":0.19262343537910234}],[12,1798910201324,{"mu":0.9,"epsilon":0.1,"loss":0.09291974666189956}],[14,1798910201325,{"mu":0.9,"epsilon":0.1,"loss":0.012923071373620684}],[16,1798910201326,{"mu":0.9,"epsilon":0.1,"loss":0.020929557242960466}],[18,1798910201327,{"mu":0.9,"epsilon":0.1,"loss":0.060372448909233295}],[20,1798910201328,{"mu":0.9,"epsilon":0.1,"loss":0.060091928347724886}],[22,1798910201329,{"mu":0.9,"epsilon":0.1,"loss":0.024230369644114767}],[24,1798910201331,{"mu":0.9,"epsilon":0.1,"loss":0.0007037048964792949}],[26,1798910201332,{"mu":0.9,"epsilon":0.1,"loss":0.007952002814954104}],[28,1798910201333,{"mu":0.9,"epsilon":0.1,"loss":0.022418470490779743}],[30,1798910201334,{"mu":0.9,"epsilon":0.1,"loss":0.020935103643419693}],[32,1798910201335,{"mu":0.9,"epsilon":0.1,"loss":0.008159628754876982}],[34,1798910201336,{"mu":0.9,"epsilon":0.1,"loss":0.0012001905010267848}],[36,1798910201337,{"mu":0.9,"epsilon":0.1,"loss":0.004624237965280657}],[38,1798910201339,{"mu":0.9,"epsilon":0.1,"loss":0.009193628324872784}],[40,1798910201340,{"mu":0.9,"epsilon":0.1,"loss":0.007671836957579975}]]
4	6	[[2,1798910201317,{"mu":0.9,"epsilon":1e+30,"loss":5.0000500000000016e+119}],[4,1798910201318,{"mu":0.9,"epsilon":1e+30,"loss":5.000000005000003e+239}],[6,1798910201320,{}]]
6	40	[[2,1798910201317,{"mu":0.9,"epsilon":0.1,"loss":0.312881000805}],[4,1798910201318,{"mu":0.9,"epsilon":0.1,"loss":0.08494978710781292}],[6,1798910201320,{"mu":0.9,"epsilon":0.1,"loss":0.03887929576682435}],[8,1798910201321,{"mu":0.9,"epsilon":0.1,"loss":0.07686992752799959}],[10,1798910201323,{"mu":0.9,"epsilon":0.1,"loss":0.08122371676004586}],[12,1798910201324,{"mu":0.9,"epsilon":0.1,"loss":0.04485503693799551}],[14,1798910201325,{"mu":0.9,"epsilon":0.1,"loss":0.01336777697049886}],[16,1798910201326,{"mu":0.9,"epsilon":0.1,"loss":0.005915140414058769}],[18,1798910201327,{"mu":0.9,"epsilon":0.1,"loss":0.009122926949015545}],[20,1798910201328,{"mu":0.9,"epsilon":0.1,"loss":0.008646748606978527}],[22,1798910201329,{"mu":0.9,"epsilon":0.1,"loss":0.003965666319494238}],[24,1798910201331,{"mu":0.9,"epsilon":0.1,"loss":0.0005000941930785811}],[26,1798910201332,{"mu":0.9,"epsilon":0.1,"loss":0.00015478615268883628}],[28,1798910201333,{"mu":0.9,"epsilon":0.1,"loss":0.0010186438551231952}],[30,1798910201334,{"mu":0.9,"epsilon":0.1,"loss":0.001302109422334682}],[32,1798910201335,{"mu":0.9,"epsilon":0.1,"loss":0.0009796144354806092}],[34,1798910201336,{"mu":0.9,"epsilon":0.1,"loss":0.0007167641044177835}],[36,1798910201337,{"mu":0.9,"epsilon":0.1,"loss":0.000731578170803026}],[38,1798910201339,{"mu":0.9,"epsilon":0.1,"loss":0.0008006251437017323}],[40,1798910201340,{"mu":0.9,"epsilon":0.1,"loss":0.0007405179483754423}]]
8	6	[[2,1798910201317,{"mu":0.9,"epsilon":1e+30,"loss":1.80501805e+120}],[4,1798910201318,{"mu":0.9,"epsilon":1e+30,"loss":2.352294052352295e+241}],[6,1798910201320,{}]]
9	4	[[2,1798910201416,{"mu":0.3,"epsilon":0.05,"loss":0.44268720878125}],[4,1798910201418,{"mu":0.3,"epsilon":0.05,"loss":0.3395138529661563}]]
10	4	[[2,1798910201416,{"mu":0.3,"epsilon":0.2,"loss":0.21374396800000006}],[4,1798910201418,{"mu":0.3,"epsilon":0.2,"loss":0.07538968141585409}]]
11	4	[[2,1798910201416,{"mu":0.3,"epsilon":0.6,"loss":0.037663168}],[4,1798910201418,{"mu":0.3,"epsilon":0.6,"loss":0.029888778178631677}]]
12	4	[[2,1798910201416,{"mu":0.6,"epsilon":0.05,"loss":0.42933904253124994}],[4,1798910201418,{"mu":0.6,"epsilon":0.05,"loss":0.28419984908711166}]]
13	4	[[2,1798910201416,{"mu":0.6,"epsilon":0.2,"loss":0.18017312800000002}],[4,1798910201418,{"mu":0.6,"epsilon":0.2,"loss":0.03842153333365888}]]
14	4	[[2,1798910201416,{"mu":0.6,"epsilon":0.6,"loss":0.055921287999999986}],[4,1798910201418,{"mu":0.6,"epsilon":0.6,"loss":0.07123749864396928}]]
15	4	[[2,1798910201416,{"mu":0.9,"epsilon":0.05,"loss":0.4162161012812499}],[4,1798910201418,{"mu":0.9,"epsilon":0.05,"loss":0.21456200409710036}]]
16	4	[[2,1798910201416,{"mu":0.9,"epsilon":0.2,"loss":0.150205888}],[4,1798910201418,{"mu":0.9,"epsilon":0.2,"loss":0.08160687377210371}]]
17	4	[[2,1798910201416,{"mu":0.9,"epsilon":0.6,"loss":0.106611808}],[4,1798910201418,{"mu":0.9,"epsilon":0.6,"loss":0.30783777343986696}]]
18	4	[[2,1798910201416,{"mu":0.3,"epsilon":0.05,"loss":0.4433538564278125}],[4,1798910201418,{"mu":0.3,"epsilon":0.05,"loss":0.34184098819961667}]]
19	4	[[2,1798910201416,{"mu":0.3,"epsilon":0.2,"loss":0.22078742152000005}],[4,1798910201418,{"mu":0.3,"epsilon":0.2,"loss":0.08520616465183418}]]
20	4	[[2,1798910201416,{"mu":0.3,"epsilon":0.6,"loss":0.041428711119999996}],[4,1798910201418,{"mu":0.3,"epsilon":0.6,"loss":0.026412942767519026}]]
21	4	[[2,1798910201416,{"mu":0.6,"epsilon":0.05,"loss":0.43065039808}],[4,1798910201418,{"mu":0.6,"epsilon":0.05,"loss":0.2903464223959966}]]
22	4	[[2,1798910201416,{"mu":0.6,"epsilon":0.2,"loss":0.19296389248}],[4,1798910201418,{"mu":0.6,"epsilon":0.2,"loss":0.04754429176251785}]]
23	4	[[2,1798910201416,{"mu":0.6,"epsilon":0.6,"loss":0.03623260288}],[4,1798910201418,{"mu":0.6,"epsilon":0.6,"loss":0.022560840535830226}]]
24	4	[[2,1798910201416,{"mu":0.9,"epsilon":0.05,"loss":0.4181502249878125}],[4,1798910201418,{"mu":0.9,"epsilon":0.05,"loss":0.2255637342367409}]]
25	4	[[2,1798910201416,{"mu":0.9,"epsilon":0.2,"loss":0.16744782088}],[4,1798910201418,{"mu":0.9,"epsilon":0.2,"loss":0.03800606309735072}]]
26	4	[[2,1798910201416,{"mu":0.9,"epsilon":0.6,"loss":0.03624912328}],[4,1798910201418,{"mu":0.9,"epsilon":0.6,"loss":0.02153208551665416}]]
\.
COPY public.sweeps (id, name, owner, submitted_by, priority, state, spec, data, data_dir, code, warnings, notes, error, idempotency_key, submitted, created_at, started_at, ended_at, seconds_trained, revision, waiting_for, work_in_flight, work_per_second, mlflow_store, mlflow_experiment_id, mlflow_error, unsent, sending, mlflow_run_id, mlflow_state, mlflow_deleted) FROM stdin;
6175cc6f1e79	quadratic	ada	ada	0	cancelled	{"benchmark":{"name":"quadratic","eigenvalues":[0.1,1.0]},"precision":"float64","updates":40,"optimizer":["cm","nag"],"mu_max":[0.3,0.6,0.9],"epsilon":[0.05,0.2,0.6],"name":"quadratic","metric":"loss","goal":"minimize","validation":0.0,"search":"grid","search_seed":0,"across_mu_max":false,"widen":false,"experiment":"quadratic","priority":0,"cache":true,"resources":{"cpus":1},"diagnostics":{"before_finish":false},"seeds":[0],"select":"last","tune":["mu_max","epsilon"],"tags":{},"time_limit":3600.0}	{"quadratic":"generated"}	/data	5445d4aa056ec5f50788d71123cba8703e5eba8f	[]	[]	\N	a key	7c9e6a1df70bb9ca71884c367cd265542e7ef3f6	2027-01-02 17:16:41.389213	2027-01-02 17:16:41.409993	2027-01-02 17:16:41.439717	0	2	\N	0	\N	embedded	\N	\N	3	f	\N	\N	f
a1240a6750c3	μ	anonymous	\N	0	succeeded	{"benchmark":{"name":"quadratic","eigenvalues":[0.1,1.0]},"precision":"float64","updates":40,"optimizer":["cm","nag"],"mu_max":0.9,"epsilon":[0.1,1e+30],"name":"μ","metric":"loss","goal":"minimize","validation":0.0,"search":"grid","search_seed":0,"across_mu_max":false,"widen":false,"experiment":"μ","priority":0,"cache":true,"resources":{"cpus":1},"diagnostics":{"before_finish":false},"seeds":[1,2],"select":"last","tune":["mu_max","epsilon"],"tags":{"a":"b"}}	{"quadratic":"generated"}	/data	5445d4aa056ec5f50788d71123cba8703e5eba8f	[]	[]	\N	\N	0860d7047ea3e6b4d2c18831a2c0c637ab1c1d4d	2027-01-02 17:16:41.263064	2027-01-02 17:16:41.307728	2027-01-02 17:16:41.366752	0	2	\N	0	\N	embedded	\N	\N	3	f	\N	\N	f
\.
COPY public.trainings (id, key, workload_id, recipe, updates, diverged, checkpoint, checkpoint_row) FROM stdin;
1	773baf75abeeab46ccd2ff90b21aa3b3cfea8f67-1	1	{"seed":1,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.1,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{}}	40	f	b726d8b36e2843b6-57986b37	0
3	3986d58a8aeafeb5fe18c675cd1ec29bc6eb79dd-1	1	{"seed":1,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":1e+30,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{}}	6	t	\N	\N
5	0b38557cdb96103b8a3ba454ead47b6cc55a7ebb-1	1	{"seed":1,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.1,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0}}	40	f	b726d8b36e2843b6-57986b37	1
7	a497a5f92a3b4d9dfc78cbb2a998296e300c8280-1	1	{"seed":1,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":1e+30,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0}}	6	t	\N	\N
2	773baf75abeeab46ccd2ff90b21aa3b3cfea8f67-2	1	{"seed":2,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.1,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{}}	40	f	b726d8b36e2843b6-57986b37	2
4	3986d58a8aeafeb5fe18c675cd1ec29bc6eb79dd-2	1	{"seed":2,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":1e+30,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{}}	6	t	\N	\N
6	0b38557cdb96103b8a3ba454ead47b6cc55a7ebb-2	1	{"seed":2,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.1,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0}}	40	f	b726d8b36e2843b6-57986b37	3
8	a497a5f92a3b4d9dfc78cbb2a998296e300c8280-2	1	{"seed":2,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":1e+30,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0}}	6	t	\N	\N
9	13834613310f6c28748a3f16f1361a3f0f83f855-0	1	{"seed":0,"momentum":{"mu_max":0.3,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.05,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{}}	4	f	94bec6a5bf5642ef-66ae5f04	0
10	a9475d3685228e97b217e3e4edb7f2a3f20bfb6f-0	1	{"seed":0,"momentum":{"mu_max":0.3,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.2,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{}}	4	f	94bec6a5bf5642ef-66ae5f04	1
11	fc458c3110621c950650fe222d55415e69c554f6-0	1	{"seed":0,"momentum":{"mu_max":0.3,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.6,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{}}	4	f	94bec6a5bf5642ef-66ae5f04	2
12	bd8ebd4490636675908a0773512fc0c155195c4f-0	1	{"seed":0,"momentum":{"mu_max":0.6,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.05,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{}}	4	f	94bec6a5bf5642ef-66ae5f04	3
13	8c44d4b245f72ea10dfa073cc7f5d6248457be94-0	1	{"seed":0,"momentum":{"mu_max":0.6,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.2,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{}}	4	f	94bec6a5bf5642ef-66ae5f04	4
14	3f275e1617b654fc9db501b36197ac9aa885227e-0	1	{"seed":0,"momentum":{"mu_max":0.6,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.6,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{}}	4	f	94bec6a5bf5642ef-66ae5f04	5
15	a2ba7a13e685e9d1aa91340e83a80160fffe4125-0	1	{"seed":0,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.05,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{}}	4	f	94bec6a5bf5642ef-66ae5f04	6
16	8ed9a01240e4abdc9c5c6772c1bec61fa6681d55-0	1	{"seed":0,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.2,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{}}	4	f	94bec6a5bf5642ef-66ae5f04	7
17	ae0c31bf9cd3b683c69d48a4b133c1a13c5f04bf-0	1	{"seed":0,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.6,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{}}	4	f	94bec6a5bf5642ef-66ae5f04	8
18	ca67be36f4385adb46753da0edaf2c6803b7f1f9-0	1	{"seed":0,"momentum":{"mu_max":0.3,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.05,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0}}	4	f	94bec6a5bf5642ef-66ae5f04	9
19	ea3899e28daa50cbcaec623e172e75a5aa9407dd-0	1	{"seed":0,"momentum":{"mu_max":0.3,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.2,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0}}	4	f	94bec6a5bf5642ef-66ae5f04	10
20	d7e2d9f0f58e1df5c96e168e9a49bed54c515f80-0	1	{"seed":0,"momentum":{"mu_max":0.3,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.6,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0}}	4	f	94bec6a5bf5642ef-66ae5f04	11
21	904cb5b1540278443c0081de45bce4ced0f8b6f1-0	1	{"seed":0,"momentum":{"mu_max":0.6,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.05,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0}}	4	f	94bec6a5bf5642ef-66ae5f04	12
22	e91ffa59c55648097e22b4f4dc9975bca0d900c7-0	1	{"seed":0,"momentum":{"mu_max":0.6,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.2,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0}}	4	f	94bec6a5bf5642ef-66ae5f04	13
23	818d0043bd1eaf8a7d72930dc7539d9903f0285a-0	1	{"seed":0,"momentum":{"mu_max":0.6,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.6,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0}}	4	f	94bec6a5bf5642ef-66ae5f04	14
24	6ce291c09ea08a528b667e4de49f2b9fe32d033b-0	1	{"seed":0,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.05,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0}}	4	f	94bec6a5bf5642ef-66ae5f04	15
25	604858f8ea64503c994f47d177cda03140a41386-0	1	{"seed":0,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.2,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0}}	4	f	94bec6a5bf5642ef-66ae5f04	16
26	7696ce0ab059b71d59ba88d04a77df4d6154a965-0	1	{"seed":0,"momentum":{"mu_max":0.9,"schedule":{"name":"constant","options":{}},"finish":0},"rate":{"epsilon":0.6,"schedule":{"name":"constant","options":{}},"warmup":0},"init":{"name":"torch","options":{}},"init_scale":1.0,"weight_decay":0.0,"clip_norm":null,"constants":{"lookahead":1.0}}	4	f	94bec6a5bf5642ef-66ae5f04	17
\.
COPY public.workloads (id, key, document) FROM stdin;
1	f403bd50e5da6254471e2c88ef53679ec621eff5	{"benchmark":{"name":"quadratic","options":{"eigenvalues":[0.1,1.0],"noise":0.0}},"source":{"kind":"generated","train_cases":null,"test_cases":1,"file":null,"digest":null,"note":null},"rule":{"name":"momentum","options":{}},"updates":40,"batch_size":1,"evaluation":{"points":[2,4,6,8,10,12,14,16,18,20,22,24,26,28,30,32,34,36,38,40],"whole":[40],"sample":100,"aside":null},"validation_cases":0,"precision":"float64","gradient_lags":[]}
\.
SELECT pg_catalog.setval('public.cells_id_seq', 22, true);
SELECT pg_catalog.setval('public.runs_id_seq', 26, true);
SELECT pg_catalog.setval('public.trainings_id_seq', 26, true);
SELECT pg_catalog.setval('public.workloads_id_seq', 1, true);
ALTER TABLE ONLY public.headway_version
    ADD CONSTRAINT headway_version_pkc PRIMARY KEY (version_num);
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
